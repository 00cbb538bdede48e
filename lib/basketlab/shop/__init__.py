"""The shop extension: recommendation tables, related items, audiences, and updating and saving models."""
