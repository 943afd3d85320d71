"""`tanken report`: one HTML file that opens offline, with its tables, data and figures in files beside it."""
