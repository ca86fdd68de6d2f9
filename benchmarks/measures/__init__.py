"""Each module measures one kind of thing, in the same way for every system."""
