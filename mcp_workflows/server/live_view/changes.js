// The run's changes. The server renders them as it does for the HTML report, and the page puts them in place.

const LISTED_CHANGES = 30
const MORE_CHANGES = 100

let listedChanges = LISTED_CHANGES
// The rows that are open, each with the diff that it has and that diff's version.
const openChanges = new Map()

const changesQuery = () => ({
  changes: listedChanges,
  search: $('search').value,
  opened: Object.fromEntries([...openChanges].map(([id, { version }]) => [id, version ?? ''])),
})

function keepDiffs() {
  for (const { id, diff } of run.changes?.rows ?? []) if (diff && openChanges.has(id)) openChanges.set(id, diff)
}

function drawChanges() {
  const { changes } = run
  draw($('branches'), changes?.branches, rendered)
  $('changes').hidden = !changes
  if (!changes) return
  draw($('tally'), changes.tally, text => text)
  drawCharts(changes.charts)
  drawEach($('change-rows'), changes.rows, row => row.id, newChange, (node, row) => {
    const [summary, about, diff] = node.children
    draw(summary, row.summary, rendered)
    draw(about, row.about, rendered)
    draw(diff, openChanges.get(row.id)?.html, rendered)
  })
  const more = () => (listedChanges += MORE_CHANGES, refresh())
  draw($('more-changes'), [Math.min(changes.unlisted, MORE_CHANGES), changes.rows.length], ([unlisted, listed]) => [
    unlisted > 0 && button(`Show ${unlisted} more changes`, more, 'link'),
    !listed && element('p', { className: 'aside' }, 'No change matches.'),
  ])
}

// A wide graph stays where the user has scrolled it to.
function drawCharts(html) {
  const graph = () => $('charts').querySelector('.graph')
  const { scrollLeft, scrollTop } = graph() ?? {}
  const before = $('charts').drawn
  draw($('charts'), html, rendered)
  if (before !== $('charts').drawn) graph()?.scrollTo(scrollLeft ?? 0, scrollTop ?? 0)
}

function newChange({ id }) {
  const node = element('details', { id, className: 'change', open: openChanges.has(id) },
    element('summary'), element('div'), element('div'))
  node.ontoggle = () => {
    if (!node.open) return openChanges.delete(id)
    if (!openChanges.has(id)) showChange(id)
  }
  return node
}

async function showChange(id) {
  if (!openChanges.has(id)) openChanges.set(id, {})
  await refresh()
  if ($(id) && openChanges.has(id)) $(id).open = true
}
