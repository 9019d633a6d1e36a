"""Reading tables as people save them, and writing CSV that spreadsheets open safely.

A format's reader (`delimited`, `workbooks`, `arrays`) yields columns of cells, `layout` tells
the data from the lines around it, and `columns` decides what each column means.
"""
