{# Where several work-items share a column. A work-group takes a few neighbouring columns, and the sharers of each take
   its levels alternately. #}
{% import "common.cl" as c with context %}

{# Declares `item`, the column's place in its row, and the `sharer`'s number. Past the end the final column is taken
   again, but is not `active`. #}
{% macro locate() %}
    const uint slot = get_local_id(0), sharer = slot >> p.columns_shift, sharers = {{ group }} >> p.columns_shift;
    const uint first_slot = slot - (sharer << p.columns_shift), column = ((uint)get_group_id(0) << p.columns_shift) + first_slot;
    const bool active = column < p.items;
{{ c.locate(number="min(column, p.items - 1)", one_row=true) }}
    const uint row = rest;
{{ c.follow_axes(operands, 1) }}
{% endmacro %}

{# A loop over this sharer's batches of levels. #}
{% macro down_column(depth, count=batch) %}
    _Pragma("unroll 1") for (int x = sharer, last = {{ depth }}, step = sharers; x < last; x += step{{ c.times(count) }}) {
{{ c.clamp(count, "int") }}
{{ caller() }}
    }
{% endmacro %}

{% macro address(name, level, n) -%}
{{ c.address(name, "item", n) }} + {{ level }} * p.depth_stride.{{ name }}
{%- endmacro %}

{% macro load(name, level, n) -%}
load{{ n }}_{{ name }}({{ address(name, level, n) }})
{%- endmacro %}

{# Opens a loop whose last statement must combine `slot` with `slot + gap`. Then the first sharer's slot has all. #}
{% macro each_pair() -%}
for (uint gap = {{ group // 2 }}; gap >> p.columns_shift > 0; gap >>= 1) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (slot < gap)
{%- endmacro %}
