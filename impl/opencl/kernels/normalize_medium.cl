{# The same, for rows that take a larger work-group. #}
{% include "normalize_short.cl" %}
