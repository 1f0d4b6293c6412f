// The lists of the main page: failures, the result, each phase's calls, and the rest of the report.

const LISTED_CALLS = 5
const LISTED_FAILURES = 20
const MORE_CALLS = 100
const UNFOLDED_FAILURES = 3
const SEARCHABLE_CALLS = 10
// The calls that a phase lists first.
const URGENCY = ['asking', 'running', 'failed', 'uncertain']

// How many entries the user has asked to see of each list.
const listed = new Map()

function drawOverview() {
  const isError = section => /error/i.test(section.title)
  const section = ({ title, text }, isOpen) => fold(title, isOpen, title, element('pre', {}, text))
  const words = $('search').value.toLowerCase().split(/\s+/).filter(Boolean)
  const found = [...calls.values()].map(asKnown).filter(call => words.every(word => searchText(call).includes(word)))
  $('searching').hidden = calls.size <= SEARCHABLE_CALLS && !words.length
  $('no-match').hidden = !words.length || found.length > 0
  draw($('errors'), run.sections.filter(isError), errors => errors.map(each => section(each, true)))

  const causes = [...Map.groupBy(found.filter(call => call.cause), call => call.cause)]
  causes.sort(([, some], [, others]) => others.length - some.length)
  drawEach($('failures'), causes, ([cause]) => cause, newCause, drawCause)

  draw($('result'), [run.report, run.result], ([report, result]) => [
    report && element('div', { className: 'report' }, rendered(report)),
    result && section({ title: 'Result', text: result }, !report && !run.changes),
  ])
  const byPhase = Map.groupBy(found, call => call.phase)
  const phases = run.phases.map(title => [title, byPhase.get(title) ?? []])
  drawEach($('phases'), phases.filter(([, some]) => some.length || !words.length), ([title]) => title,
    newPhase, (node, phase) => drawPhase(node, phase, words.length > 0))

  const others = [...run.sections.filter(each => !isError(each)), ...(run.log ? [{ title: 'Log', text: run.log }] : [])]
  drawEach($('sections'), others, each => each.title, each => section(each, each.title !== 'Log' && !run.changes),
    (node, each) => draw(node.lastChild, each.text, text => text))
  draw($('foot'), [run.id, run.hasMoreLog], ([id, hasMoreLog]) => [
    hasMoreLog && button('Show the whole log', event => goTo({ log: [] }, event.target), 'link'),
    element('p', { className: 'aside' }, id),
  ])
}

const searchText = call => [`#${call.number}`, call.title, call.phase, call.look, call.cause, call.why].join(' ').toLowerCase()
const openCall = call => event => goTo({ call: call.number }, event.currentTarget)

// Draws the first of `items`, and in `more` the buttons that lengthen or shorten the list.
function drawList(parent, more, key, items, usual, make, update) {
  const shown = items.slice(0, Math.max(listed.get(key) ?? 0, usual))
  drawEach(parent, shown, call => call.number, make, update)
  const list = n => () => (listed.set(key, n), render())
  draw(more, [Math.min(items.length - shown.length, MORE_CALLS), shown.length, usual], ([hidden, n]) => [
    hidden > 0 && button(`Show ${hidden} more`, list(n + MORE_CALLS), 'link'),
    n > usual && button('Show fewer', list(usual), 'link'),
  ])
}

function newCause([cause, some]) {
  return fold(`failed ${cause}`, some.length <= UNFOLDED_FAILURES, '', element('ul'), element('div'))
}

function drawCause(node, [cause, some]) {
  const [summary, list, more] = node.children
  draw(summary, some.length, n => [badge('failed', `${count(n)} failed`), cause.replaceAll('_', ' ')])
  drawList(list, more, `failed ${cause}`, some, LISTED_FAILURES, call =>
    element('li', {}, button(`#${call.number} ${call.title}`, openCall(call), 'link'), ' ', call.why))
}

function newPhase([title]) {
  return element('section', {},
    element('h2', {}, title === '(no phase)' ? 'Calls' : title, element('small')),
    // The rows below lead to the same calls, for the keyboard and for screen readers.
    element('div', { className: 'cells', ariaHidden: 'true' }),
    element('div'),
    element('div'))
}

function drawPhase(node, [title, some], isSearching) {
  const [heading, cells, rows, more] = node.children
  draw(heading.lastChild, phaseFacts(some), text => text)

  cells.classList.toggle('many', some.length > 120)
  drawEach(cells, some, call => call.number, call => element('i', { onclick: openCall(call) }), (cell, call) => {
    if (cell.className === call.look) return
    Object.assign(cell, { className: call.look, title: `#${call.number} ${call.title}: ${call.look}` })
  })

  const rank = ({ look }) => URGENCY.includes(look) ? URGENCY.indexOf(look) : URGENCY.length + (look === 'done')
  const urgent = some.toSorted((a, b) => rank(a) - rank(b))
  // Where there are changes, their rows tell of the calls that have ended.
  const usual = isSearching ? MORE_CALLS : Math.min(LISTED_CALLS, run.changes ? some.filter(call => call.isOpen).length : Infinity)
  drawList(rows, more, `phase ${title}`, urgent, usual, call => button('', openCall(call), 'row'), (row, call) => {
    if (!row.firstChild) row.append(element('span'), element('b', {}, `#${call.number} ${call.title}`), element('small'))
    draw(row.firstChild, call.look, badge)
    draw(row.lastChild, [call.facts, call.time], ([facts, time]) => [element('span', {}, facts), time])
  })
}

// Only agents are counted as work. Of the other calls, only trouble is told.
function phaseFacts(some) {
  const agents = some.filter(call => call.isAgent)
  const tally = Map.groupBy(some.filter(call => call.look !== 'succeeded' && call.look !== 'done'), call => call.look)
  const succeeded = agents.filter(call => call.look === 'succeeded' || call.look === 'replayed').length
  const facts = agents.length ? [`${count(succeeded)} of ${count(agents.length)} succeeded`] : []
  for (const [look, alike] of tally) facts.push(`${count(alike.length)} ${look}`)
  return facts.join(', ') || (some.length ? 'done' : 'no calls')
}
