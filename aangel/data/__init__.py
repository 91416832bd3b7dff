"""Reading rows: files and arrays, how they are dealt to lanes, and the blocks they become."""
