// Where the boxes and arrows of a small graph go: in layers, from the top down.
// It is done here and not beforehand, since any node of the model can be chosen.

const [ROW_GAP, BOX_GAP, MARGIN, SWEEPS] = [30, 16, 6, 8];

/** Gives each of `boxes` the `x` and `y` of its centre, and each of `arrows` its `points`. */
function layOut(boxes, arrows) {
  for (const box of boxes) Object.assign(box, { above: [], below: [], row: 0 });
  const downward = withoutCycles(boxes, arrows);
  assignRows(boxes, downward);
  const rows = [];
  const place = (cell) => (rows[cell.row] ??= []).push(cell);
  boxes.forEach(place);
  for (const edge of downward) {
    // An arrow that passes a row takes a place in it, so that it crosses no box.
    edge.cells = [edge.top];
    for (let row = edge.top.row + 1; row <= edge.bottom.row; row++) {
      const cell = row < edge.bottom.row ? { row, width: 0, height: 0, above: [], below: [] } : edge.bottom;
      if (cell !== edge.bottom) place(cell);
      edge.cells.at(-1).below.push(cell);
      cell.above.push(edge.cells.at(-1));
      edge.cells.push(cell);
    }
  }
  const size = assignPositions(rows.filter(Boolean));
  for (const { cells } of downward) straighten(cells.slice(1, -1), rows);
  for (const { arrow, cells, top } of downward) {
    const points = routeOf(cells);
    arrow.points = top === arrow.from ? points : points.reverse();
  }
  return size;
}

/** The arrows of the old and the new model together can form a cycle. Returned in topological order. */
function withoutCycles(boxes, arrows) {
  const finished = new Map();
  const started = new Set();
  function visit(box) {
    if (started.has(box)) return;
    started.add(box);
    for (const arrow of arrows) if (arrow.to === box) visit(arrow.from);
    finished.set(box, finished.size);
  }
  boxes.forEach(visit);
  const edges = arrows.map((arrow) => {
    const [top, bottom] = [arrow.from, arrow.to].sort((a, b) => finished.get(a) - finished.get(b));
    return { arrow, top, bottom };
  });
  return edges.sort((a, b) => finished.get(a.top) - finished.get(b.top));
}

function assignRows(boxes, edges) {
  for (const { top, bottom } of edges) bottom.row = Math.max(bottom.row, top.row + 1);
  // A box with more arrows out than in, such as a weight, moves down to its readers.
  for (const box of new Set(edges.map((edge) => edge.top).reverse())) {
    const below = edges.filter((edge) => edge.top === box).map((edge) => edge.bottom.row);
    if (below.length > edges.filter((edge) => edge.bottom === box).length) box.row = Math.min(...below) - 1;
  }
}

function assignPositions(rows) {
  for (const row of rows) spread(row, () => 0);
  for (let sweep = 0; sweep < 2 * SWEEPS; sweep++) {
    const isDown = sweep % 2 === 0;
    for (const row of isDown ? rows : [...rows].reverse()) {
      const pulls = new Map(
        row.map((cell) => {
          const leading = isDown ? cell.above : cell.below;
          const others = sweep < SWEEPS && leading.length ? leading : [...cell.above, ...cell.below];
          return [
            cell,
            others.length ? others.reduce((sum, other) => sum + other.x, 0) / others.length : cell.x,
          ];
        }),
      );
      if (sweep <= SWEEPS) row.sort((a, b) => pulls.get(a) - pulls.get(b));
      spread(row, (cell) => pulls.get(cell));
    }
  }
  const left = Math.min(...rows.map(([first]) => first.x - first.width / 2)) - MARGIN;
  let y = MARGIN;
  for (const row of rows) {
    const rowHeight = Math.max(...row.map((cell) => cell.height));
    for (const cell of row)
      Object.assign(cell, { x: Math.round(cell.x - left), y: y + rowHeight / 2, rowHeight });
    y += rowHeight + ROW_GAP;
  }
  const right = Math.max(...rows.map((row) => row.at(-1).x + row.at(-1).width / 2));
  return { width: Math.ceil(right + MARGIN), height: y - ROW_GAP + MARGIN };
}

/** Each as near to where it is wanted as its order allows: cells that would overlap move as one block. */
function spread(row, wanted) {
  const blocks = [];
  const mean = (block) => block.sum / block.cells.length;
  let edge = 0;
  for (const cell of row) {
    cell.offset = edge + cell.width / 2;
    edge += cell.width + BOX_GAP;
    let block = { cells: [cell], sum: wanted(cell) - cell.offset };
    while (blocks.length && mean(blocks.at(-1)) > mean(block)) {
      const last = blocks.pop();
      block = { cells: [...last.cells, ...block.cells], sum: last.sum + block.sum };
    }
    blocks.push(block);
  }
  for (const block of blocks) for (const cell of block.cells) cell.x = mean(block) + cell.offset;
}

/** Puts the places that an arrow takes under one another, if the rows have room for that. */
function straighten(places, rows) {
  const limits = (by) =>
    places.map((cell) => {
      const next = rows[cell.row][rows[cell.row].indexOf(cell) + by];
      return next ? next.x - by * (next.width / 2 + BOX_GAP) : by * Infinity;
    });
  const [left, right] = [Math.max(...limits(-1)), Math.min(...limits(1))];
  const x = Math.min(Math.max(places[0]?.x, left), right);
  if (left <= right + 1) for (const cell of places) cell.x = x;
}

/** Straight down through each row, and sideways only in the gaps between rows. */
function routeOf(cells) {
  return cells.flatMap((cell, at) => {
    const [isFirst, isLast] = [at === 0, at === cells.length - 1];
    const peers = (isFirst ? cell.below : cell.above).map((other) => other.x).sort((a, b) => a - b);
    const rank = peers.indexOf(cells[isFirst ? 1 : at - 1].x) - (peers.length - 1) / 2;
    const x = cell.x + rank * Math.min(22, cell.width / peers.length);
    const top = isFirst ? cell.y + cell.height / 2 : cell.y - cell.rowHeight / 2;
    return [
      [x, top],
      [x, isLast ? cell.y - cell.height / 2 : cell.y + cell.rowHeight / 2],
    ];
  });
}
