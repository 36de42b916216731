"""Reading folders of photos and their labels."""
