"""What a server tells of its work: a timeline, metrics and spans, all made from events."""
