"""Images in classes, for few-shot classification."""
