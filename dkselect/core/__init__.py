"""Options, progress, and the records that layers share."""
