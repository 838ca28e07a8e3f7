"""One module per schema. Each declares the tables it touches, and never imports today's."""
