// Shapes, and which of them typed values can have. In a spec's shape, -1 is any size.

export const sizeOf = (shape) => shape.reduce((size, each) => size * each, 1);

export const fits = (shape, spec) => shape.length === spec.length && spec.every((size, axis) => size < 0 || size === shape[axis]);

export function nested(values, shape) {
  if (shape.length < 2) return shape.length ? values : values[0];
  const step = sizeOf(shape.slice(1));
  return Array.from({ length: shape[0] }, (_, row) => nested(values.slice(row * step, (row + 1) * step), shape.slice(1)));
}

/** The sizes that the first elements of nested lists suggest. */
export const nestingOf = (value) => (Array.isArray(value) ? [value.length, ...nestingOf(value[0])] : []);

const innerSizes = (shape) => shape.slice(1).map((_, axis) => sizeOf(shape.slice(axis + 1)));

/** Whether values that were typed with this nesting fill the shape, and no row is cut or joined. */
export function fills(nesting, shape) {
  if (sizeOf(nesting) !== sizeOf(shape)) return false;
  if (shape.length < 2) return nesting.filter((size) => size > 1).length < 2;
  return innerSizes(nesting).every((size) => innerSizes(shape).includes(size));
}

/** The shape that the spec allows for values with this nesting, if that is plain. */
export function shapeFor(nesting, spec, current) {
  const free = sizeOf(nesting) / sizeOf(spec.filter((size) => size >= 0));
  const lastFree = spec.findLastIndex((size) => size < 0);
  const choices = [
    [...spec.slice(nesting.length).map(() => 1), ...nesting],
    current,
    spec.map((size, axis) => (axis === lastFree ? free : Math.abs(size))),
  ];
  return choices.find((shape) => shape?.every(Number.isInteger) && fits(shape, spec) && fills(nesting, shape));
}
