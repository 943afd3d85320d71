"""`tanken report`: one HTML file that opens offline, with its tables as CSV and its figures as PDF beside it."""
