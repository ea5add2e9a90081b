"""What is prepared once: galaxies, convergence maps, cut-outs, and the VAEs that sample them."""
