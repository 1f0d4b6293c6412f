// Follows one run and draws it. Strings become text nodes; only the server's rendered report is HTML.

const POLL_MS = 1000
const RETRY_MS = 5000
const LISTED_CALLS = 5
const MORE_CALLS = 100
const UNFOLDED_FAILURES = 3
// The calls that a phase lists first.
const URGENCY = ['asking', 'running', 'failed', 'uncertain']

// What the host and the server have said.
let launch, runId, run, transcript
const calls = new Map()
// What the user has chosen.
let chosenCall, confirmingStop = false
const listed = new Map()
const unfolded = new Map()
// What went wrong with the launch, the last poll and the last click.
const problems = { launch: '', poll: '', click: '' }

const $ = id => document.getElementById(id)
const count = n => n.toLocaleString('en')

function element(name, properties, ...children) {
  const made = Object.assign(document.createElement(name), properties)
  made.append(...children.flat().filter(Boolean))
  return made
}

const button = (label, onclick, className = '') => element('button', { type: 'button', onclick, className }, label)
const badge = (look, text = look) => element('span', { className: `status ${look}` }, text.replaceAll('_', ' '))

// Builds a part again only when its data has changed, so that focus, selections and typed text survive a poll.
function draw(parent, data, build) {
  const key = JSON.stringify(data ?? null)
  if (parent.drawn === key) return
  parent.drawn = key
  parent.replaceChildren(...(data ? [build(data)].flat().filter(Boolean) : []))
}

// Keeps one element for each item, and leaves in place those that are there already.
function drawEach(parent, items, keyOf, make, update) {
  const old = parent.byKey ?? new Map()
  parent.byKey = new Map(items.map(item => [keyOf(item), old.get(keyOf(item)) ?? make(item)]))
  for (const [key, child] of old) if (!parent.byKey.has(key)) child.remove()
  let next = parent.firstChild
  for (const item of items) {
    const child = parent.byKey.get(keyOf(item))
    if (child === next) next = next.nextSibling
    else parent.insertBefore(child, next)
    update?.(child, item)
  }
}

function fold(key, isOpen, summary, ...body) {
  const head = element('summary', { onclick: () => unfolded.set(key, !details.open) }, summary)
  const details = element('details', { open: unfolded.get(key) ?? isOpen }, head, ...body)
  return details
}

// A host's sandbox may forbid forms.
function textField(label, action, value, send) {
  const input = element('input', { value, placeholder: label, ariaLabel: label })
  const submit = async () => {
    if (await send(input.value)) input.value = ''
  }
  input.onkeydown = event => void (event.key === 'Enter' && !event.isComposing && submit())
  return element('div', { className: 'buttons' }, input, button(action, submit, 'primary'))
}

// Drawing

function render() {
  const problem = Object.values(problems).filter(Boolean).join('\n')
  Object.assign($('problem'), { hidden: !problem, textContent: problem })
  if (!run) return
  draw($('name'), run.name, name => name)
  draw($('status'), run.status, badge)
  draw($('controls'), run.live && [run.status, confirmingStop], controls)
  draw($('notices'), run.notices, notes => notes.map(note => element('p', { className: 'notice' }, note)))
  drawFigures()
  drawEach($('questions'), run.questions, asked => asked.number, question)
  const showsCall = Boolean(chosenCall) && transcript?.number === chosenCall
  $('overview').hidden = showsCall
  $('transcript').hidden = !showsCall
  showsCall ? drawTranscript() : drawOverview()
}

function controls([status, confirming]) {
  const confirm = value => () => {
    confirmingStop = value
    render()
    $('controls').lastChild?.focus()
  }
  if (confirming) {
    return [button('Stop the run', () => steer({ action: 'stop' }), 'danger'), button('Keep going', confirm(false))]
  }
  const [label, action] = status === 'paused' ? ['Continue', 'continue'] : ['Pause', 'pause']
  return [button(label, () => steer({ action })), button('Stop', confirm(true))]
}

const succeeded = some => some.filter(call => call.look === 'succeeded' || call.look === 'replayed').length

function drawFigures() {
  const all = [...calls.values()]
  const figures = [
    ['Succeeded', count(succeeded(all)), `of ${count(all.length)} ${all.length === 1 ? 'call' : 'calls'}`],
    ['Elapsed', run.elapsed, run.left && `${run.left} left`],
    ['Cost', run.cost, run.budget?.text ?? 'no budget', run.budget],
  ]
  draw($('figures'), figures, () => figures.map(([name, value, aside, budget]) =>
    element('div', {}, element('dt', {}, name), element('dd', {}, value, element('small', {}, aside),
      budget && element('meter', { value: budget.share, high: 0.8, optimum: 0, ariaLabel: 'Budget spent' })))))
}

function question({ number, text, choices, default: usual }) {
  const answer = answer => steer({ action: 'continue', agent: number, answer })
  const choose = choice => button(choice, () => answer(choice), choice === usual ? 'primary' : '')
  return element('div', { className: 'question' }, element('pre', {}, text), choices.length
    ? element('div', { className: 'buttons' }, choices.map(choose))
    : textField('Your answer', 'Answer', usual, answer))
}

function drawOverview() {
  const isError = section => /error/i.test(section.title)
  const section = ({ title, text }, isOpen) => fold(title, isOpen, title, element('pre', {}, text))
  draw($('errors'), run.sections.filter(isError), found => found.map(each => section(each, true)))
  draw($('failures'), run.failures, causes => causes.map(failures))
  draw($('result'), [run.report, run.result], ([report, result]) => [
    report && element('div', { className: 'report', innerHTML: report, onclick: openLink }),
    result && section({ title: 'Result', text: result }, !report),
  ])
  const phases = new Map(run.phases.map(title => [title, []]))
  for (const call of calls.values()) phases.get(call.phase).push(call)
  drawEach($('phases'), [...phases], ([title]) => title, newPhase, drawPhase)
  const log = { title: 'Log', text: run.log }
  if (run.logLines > run.log.split('\n').length) log.text = `… the last of ${count(run.logLines)} lines:\n${run.log}`
  const others = [...run.sections.filter(each => !isError(each)), ...(run.log ? [log] : [])]
  drawEach($('sections'), [...others, { id: run.id }], each => each.title, each => each.title
    ? section(each, each.title !== 'Log')
    : element('p', { className: 'aside' }, each.id),
  (node, each) => each.title && draw(node.lastChild, each.text, text => text))
}

function failures({ cause, count: total, calls: some }) {
  const item = call => element('li', {}, button(`#${call.number} ${call.title}`, () => choose(call.number), 'link'), ' ', call.why)
  const summary = [badge('failed', `${count(total)} failed`), cause.replaceAll('_', ' ')]
  const more = total > some.length && element('li', {}, `… and ${count(total - some.length)} more`)
  return fold(`failed ${cause}`, total <= UNFOLDED_FAILURES, summary, element('ul', {}, some.map(item), more))
}

function newPhase([title]) {
  return element('section', {},
    element('h2', {}, title, element('small')),
    // The rows below lead to the same calls, for the keyboard and for screen readers.
    element('div', { className: 'cells', ariaHidden: 'true' }),
    element('div'),
    element('div'))
}

function drawPhase(node, [title, some]) {
  const [heading, cells, rows, more] = node.children
  const tally = new Map()
  for (const { look } of some) if (look !== 'succeeded') tally.set(look, (tally.get(look) ?? 0) + 1)
  const facts = [`${count(succeeded(some))} of ${count(some.length)} succeeded`]
  for (const [look, n] of tally) facts.push(`${count(n)} ${look}`)
  draw(heading.lastChild, some.length ? facts.join(', ') : 'no calls', text => text)

  const number = call => call.number
  cells.classList.toggle('many', some.length > 120)
  drawEach(cells, some, number, call => element('i', { onclick: () => choose(call.number) }), (cell, call) => {
    if (cell.className === call.look) return
    Object.assign(cell, { className: call.look, title: `#${call.number} ${call.title}: ${call.look}` })
  })

  const rank = call => URGENCY.includes(call.look) ? URGENCY.indexOf(call.look) : URGENCY.length
  const shown = some.toSorted((a, b) => rank(a) - rank(b)).slice(0, listed.get(title) ?? LISTED_CALLS)
  drawEach(rows, shown, number, call => button('', () => choose(call.number), 'row'), (row, call) => {
    const title = element('b', {}, `#${call.number} ${call.title}`)
    if (!row.firstChild) row.append(element('span'), title, element('small'))
    draw(row.firstChild, call.look, badge)
    draw(row.lastChild, [call.facts, call.time], ([facts, time]) => [element('span', {}, facts), time])
  })
  const list = n => () => (listed.set(title, n), render())
  draw(more, [Math.min(some.length - shown.length, MORE_CALLS), shown.length], ([hidden, n]) => [
    hidden > 0 && button(`Show ${hidden} more`, list(n + MORE_CALLS), 'link'),
    n > LISTED_CALLS && button('Show fewer', list(LISTED_CALLS), 'link'),
  ])
}

function drawTranscript() {
  const { number, title, look, about, facts, time, cut, passages, isOpen, isRunningAgent } = transcript
  draw($('call-head'), [number, look], () => [
    button('← All calls', () => choose(undefined), 'link'),
    element('h2', {}, `#${number} ${title} `, badge(look)),
  ])
  draw($('call-about'), [about, facts, time, cut].filter(Boolean).join('; '), text => text)
  const box = $('passages')
  const follows = isOpen && box.scrollHeight - box.scrollTop - box.clientHeight < 40
  drawEach(box, [...passages.entries()], ([index, part]) => `${number} ${index} ${part.kind}`,
    ([, part]) => element('div', { className: part.kind }, element('h4', {}, part.heading), element('pre')),
    (node, [, part]) => draw(node.lastChild, part.text, text => text))
  if (follows) box.scrollTop = box.scrollHeight
  const message = text => text.trim() && steer({ action: 'message', agent: number, message: text })
  draw($('call-controls'), isOpen && [number, isRunningAgent], () => [
    isRunningAgent && textField('A message for this agent', 'Send', '', message),
    element('div', { className: 'buttons' },
      isRunningAgent && button('Start again', () => steer({ action: 'retry', agent: number })),
      button('Skip this call', () => steer({ action: 'skip', agent: number }))),
  ])
}

// Acting

async function choose(number) {
  chosenCall = number
  if (!number) return render()
  await refresh()
  $('call-head').firstChild?.focus()
}

// Whether the run did as it was told.
async function steer(args) {
  confirmingStop = false
  const problem = await host.callTool('workflow_stop', { run_id: runId, ...args }).then(() => '', error => error.message)
  problems.click = problem
  await refresh()
  return !problem
}

function openLink(event) {
  const link = event.target.closest('a')
  if (!link) return
  event.preventDefault()
  host.request('ui/open-link', { url: link.href }).catch(error => {
    problems.click = `${link.href} was not opened: ${error.message}`
    render()
  })
}

// Following

let timer, polling = Promise.resolve(), closed = false

// One poll at a time, so that an older answer never replaces a newer one.
function refresh() {
  return polling = polling.then(async () => {
    clearTimeout(timer)
    if (closed || !(runId || launch)) return
    problems.poll = await poll().then(() => '', error => `The run cannot be read just now: ${error.message}`)
    if (problems.poll || !run || run.live) timer = setTimeout(refresh, problems.poll ? RETRY_MS : POLL_MS)
    render()
  })
}

async function poll() {
  const asked = runId
  const same = run?.id === asked
  const args = asked
    ? { run_id: asked, agent: same ? chosenCall : undefined, live: { since: same ? run.cursor : 0 } }
    : { live: { launch } }
  const data = (await host.callTool('workflow_status', JSON.parse(JSON.stringify(args)))).structuredContent
  if (asked !== runId || !data.run) return
  if (data.run.id !== run?.id) calls.clear()
  for (const call of data.run.calls) calls.set(call.number, call)
  run = data.run
  runId = run.id
  transcript = data.transcript
}

function notLaunched(why) {
  if (run) return
  launch = undefined
  problems.launch = why
  draw($('name'), 'No run to show', name => name)
  render()
}

function adopt({ theme }) {
  if (theme) document.documentElement.style.colorScheme = theme
}

const host = new Host({
  'ui/notifications/tool-input'(params) {
    launch = params.arguments ?? {}
    refresh()
  },
  'ui/notifications/tool-result'(result) {
    const named = !result.isError && textOf(result).match(/^\w+ (wf_[0-9a-f]{12})\b/)
    if (!named) return notLaunched(textOf(result))
    runId = named[1]
    refresh()
  },
  'ui/notifications/tool-cancelled': ({ reason }) => notLaunched(`The call was cancelled. ${reason ?? ''}`),
  'ui/notifications/host-context-changed': adopt,
  'ui/resource-teardown'() {
    closed = true
  },
})
adopt(await host.connect())
