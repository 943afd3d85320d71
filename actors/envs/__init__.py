"""Every kind of game behind one small interface, and the stream of rows that workers read from them."""
