"""Pictures of clouds, boxes and scores."""
