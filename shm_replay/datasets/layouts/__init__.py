"""What the rows of a table mean: where episodes end, and which row has a step's action, reward and next values."""
