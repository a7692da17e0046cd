{# The first half of standardize.cl: without `gamma`, it only writes each chunk's moments. #}
{% include "standardize.cl" %}
