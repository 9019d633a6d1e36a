"""Reading tables as people save them, and writing CSV that spreadsheets open safely.
`formats` opens a file as blocks of cells, `layout` tells the data from the lines around it,
`columns` types each column, and `table` holds the result. `reading` drives them.
"""
