"""Who is in a picture: boxes, masks and a prompt that counts them."""
