"""Source galaxies: drawn from a catalogue or synthetic, and augmented."""
