"""Reads label files, folders and zip files into examples. It opens no image, and runs in Lambda.

A label file goes from bytes to examples in these steps:

1. `files` picks a reader by the file's suffix, and `text` decodes lines or JSON values for it. `sheets` gives
   the cells of a workbook, a Parquet file or a JSON document, and `joins` adds a second table's.
2. `tables` (with `columns`) or `records` (with `ground_truth` and `exports`) makes a `RawRow` of each
   record. `fields` says what each column or key holds.
3. `collecting` checks the rows, with `locating` for their images and `classes` for their labels. It chooses
   the task, and gives a `reading.Reading` with one example for each image. `accounting` refuses the file
   while an unused column could change that result.

`folders` reads a whole dataset, through its label files or its `class_folders`. `writing` is the way back.
"""
