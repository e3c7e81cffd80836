"""Tables, with a row for each sample: text, as spreadsheets save it, and Parquet."""
