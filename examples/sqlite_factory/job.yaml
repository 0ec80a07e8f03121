# In this folder:  pip install . && python prepare.py && slicebeam export job.yaml
queries:
  - source: sqlite:data/shop.sqlite   # The factory gets this as typed, so it starts at the current folder.
    criteria: |
      SELECT product, SUM(quantity) AS sold, SUM(quantity * price) AS revenue
      FROM orders GROUP BY product ORDER BY product
    outputs: {product: string, sold: int64, revenue: double}
output: out
rows:
  - key: "product#{product}"
    family: sales
