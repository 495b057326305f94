"""Seeds and fanouts in, hops out."""
