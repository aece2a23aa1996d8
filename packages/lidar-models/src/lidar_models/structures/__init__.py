"""What flows from one part to the next: clouds, boxes and images."""
