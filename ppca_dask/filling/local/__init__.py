"""Fill gaps from their neighbours in space and time. `docs/filling.md` states the method."""
