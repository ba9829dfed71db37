"""A 2D puppet, cut out of a picture and made to dance."""
