from rangeview._launch import thread_count


def parts_for(items: int, least: int) -> int:
    """How many threads to use, if each should have at least `least` items."""
    return max(1, min(thread_count(), items // least))
