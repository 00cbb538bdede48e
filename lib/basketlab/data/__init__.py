"""The Baskets table, its splits and statistics, and the data sets."""
