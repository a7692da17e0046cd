{# The first half of that kernel. #}
{% include "standardize.cl" %}
