# Angles in any unit: unit vectors and the von Mises density.

cdef extern from *:
    # 2 pi minus its nearest float64.
    const double TWO_PI_TAIL "2.4492935982947064e-16"
    # `Circle.head` has 26 bits, so its product with this many turns is exact.
    const double MAX_EXACT_TURNS "6.7e7"


cdef struct Circle:
    double period
    double head
    double tail
    double radians_per_unit


cdef Circle create_circle(double period) noexcept nogil:
    cdef double head = period - fmod(period, pow(2, <int> (log(period) * LOG2_E) - 24))
    return Circle(
        period, head, period - head + (TWO_PI_TAIL if period == 2 * PI else 0), 2 * PI / period
    )


cdef inline vec wrap_difference(vec angles, double origin, const Circle* circle) noexcept nogil:
    """Wrap `angles - origin` to within half a period of 0, exactly even across the branch cut."""
    cdef vec difference = angles - origin
    cdef vec origin_part = difference - angles
    cdef vec rounding_error = (angles - (difference - origin_part)) - (origin_part + origin)
    cdef vec turns = (difference * (1 / circle.period) + ROUNDING_BIAS) - ROUNDING_BIAS
    if lanes_less(splat(MAX_EXACT_TURNS), vmax(turns, -turns)):
        return wrap_many_turns(angles, origin, circle)
    return (difference - turns * circle.head) - turns * circle.tail + rounding_error


cdef vec wrap_many_turns(vec angles, double origin, const Circle* circle) noexcept nogil:
    cdef double lanes[LANES]
    cdef int lane
    store(lanes, angles)
    for lane in range(LANES):
        lanes[lane] = fmod(lanes[lane], circle.period) - fmod(origin, circle.period)
        lanes[lane] = fmod(lanes[lane], circle.period)
        if fabs(lanes[lane]) > 0.5 * circle.period:
            lanes[lane] -= copysign(circle.period, lanes[lane])
    return load(lanes)


cdef inline vec versine(vec angle, const Circle* circle) noexcept nogil:
    """Return 1 - cos of a wrapped `angle`, with full relative accuracy near zero."""
    cdef vec half_chord = vsin(angle * (0.5 * circle.radians_per_unit))
    return half_chord * half_chord * 2.0


cdef inline vec sine(vec angle, const Circle* circle) noexcept nogil:
    cdef double half = 0.5 * circle.period
    angle = where_less(splat(0.5 * half), angle, half - angle, angle)
    angle = where_less(angle, splat(-0.5 * half), -half - angle, angle)
    return vsin(angle * circle.radians_per_unit)


cdef inline void store_pairs(double* target, vec first, vec second, index n_pairs) noexcept nogil:
    cdef double lanes[2][LANES]
    cdef index lane
    store(lanes[0], first)
    store(lanes[1], second)
    for lane in range(LANES):
        if lane < n_pairs:
            target[2 * lane], target[2 * lane + 1] = lanes[0][lane], lanes[1][lane]


cdef Tile create_angle_tile(Rows angles, index start, index stop):
    cdef Tile tile = Tile.create(angles, start, stop)
    if tile.n_columns != 1:
        raise ValueError(f"angles has {tile.n_columns} columns, expected 1")
    return tile


def write_unit_vectors(
    Rows angles, index start, index stop, double origin, double period, out not None
):
    cdef Tile tile = create_angle_tile(angles, start, stop)
    cdef BufferView target = get_buffer(out, 2 * (stop - start), True)
    cdef Circle circle = create_circle(period)
    cdef index row
    cdef vec angle
    with nogil:
        while tile.load_next_tile():
            for row from 0 <= row < tile.n_rows by LANES:
                angle = wrap_difference(load(tile.get_strips() + row), origin, &circle)
                store_pairs(
                    target.doubles + 2 * (tile.first - start + row),
                    1.0 - versine(angle, &circle), sine(angle, &circle), tile.n_rows - row,
                )


def write_von_mises_log_density(
    Rows angles, index start, index stop, double mean, double kappa, double period, double peak,
    out not None,
):
    cdef Tile tile = create_angle_tile(angles, start, stop)
    cdef BufferView target = get_buffer(out, angles.n_rows, True)
    cdef Circle circle = create_circle(period)
    cdef index row
    cdef vec angle
    with nogil:
        while tile.load_next_tile():
            for row from 0 <= row < tile.n_rows by LANES:
                angle = wrap_difference(load(tile.get_strips() + row), mean, &circle)
                store_partial(
                    target.doubles + tile.first + row, peak - versine(angle, &circle) * kappa,
                    tile.n_rows - row,
                )
