{% include "normalize_shared_columns.cl" %}
