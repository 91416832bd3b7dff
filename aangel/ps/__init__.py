"""The parameter server: tables and collectives, as servers hold them and lanes use them."""
