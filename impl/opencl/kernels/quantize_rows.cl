{# A reduction that goes on to write the row's codes. #}
{% include "rows.cl" %}
