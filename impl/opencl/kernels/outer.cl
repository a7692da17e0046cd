{# The matrix product, with weights that are contiguous along the columns. #}
{% set weights_by_level = true %}
{% include "matmul.cl" %}
