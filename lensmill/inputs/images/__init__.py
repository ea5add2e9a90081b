"""A survey's real images: cut-outs, mosaics, PSFs, and the catalogues of their objects."""
