// Follows the run of one launch, and acts on it.

const POLL_MS = 1000
const RETRY_MS = 3000
const POLL_PATIENCE_SECONDS = 20
const VIEW = crypto.getRandomValues(new Uint32Array(2)).join('-')

// What the host has said: the launch's arguments, and whether its call was cancelled.
let launch, isCancelled = false
// The run is confirmed once the launch's reply or the user has named it.
let runId, isConfirmed = false
// What the server has said.
let run, transcript, resumedAs, alike = []
const calls = new Map()
// The page that covers the overview, if any: { call } or { log }, with the element that opened it.
let cover
// What went wrong with the launch, the last poll and the last click.
const problems = { launch: '', poll: '', click: '' }

function render() {
  const problem = Object.values(problems).filter(Boolean).join('\n')
  Object.assign($('problem'), { hidden: !problem, textContent: problem })
  drawAlike()
  document.body.classList.toggle('no-run', !run)
  if (!run) return draw($('name'), problems.launch ? 'No run to show' : 'Waiting for the launch…', name => name)
  drawHeader()
  drawChanges()
  const showsCall = Boolean(cover?.call) && transcript?.number === cover.call
  $('transcript').hidden = !showsCall
  $('log').hidden = !cover?.log
  $('overview').hidden = showsCall || Boolean(cover?.log)
  showsCall ? drawTranscript() : cover?.log ? drawLog(cover) : drawOverview()
}

// Moving about

async function goTo(page, opener) {
  cover = { ...page, opener }
  await refresh()
  if (cover) $(cover.log ? 'log-head' : 'call-head').firstChild?.focus()
}

function goBack() {
  const { opener } = cover
  cover = undefined
  render()
  opener.focus({ preventScroll: true })
  // The frame is as high as the page, so it is the host that scrolls, once it has made the frame high again.
  const reveal = () => opener.scrollIntoView({ block: 'center' })
  reveal()
  addEventListener('resize', reveal, { signal: AbortSignal.timeout(1000) })
}

async function followLink(event) {
  const link = event.target.closest('a')
  if (!link) return
  event.preventDefault()
  const address = link.getAttribute('href')
  if (address.startsWith('#call-')) return goTo({ call: Number(address.slice('#call-'.length)) }, link)
  if (address.startsWith('#change-')) {
    await showChange(address.slice(1))
    return $(address.slice(1))?.firstChild.focus()
  }
  await attempt(() => host.request('ui/open-link', { url: address }), `${address} was not opened: `)
}

// Acting

// Whether it went well.
async function attempt(act, preface = '') {
  const problem = await act().then(() => '', error => preface + error.message)
  problems.click = problem
  await refresh()
  return !problem
}

function steer(args) {
  confirmingStop = false
  return attempt(() => host.callTool('workflow_stop', { run_id: runId, ...args }))
}

async function resume() {
  // The assistant may have resumed it meanwhile, or the run may have outlived a lost connection.
  await refresh()
  if (resumedAs) return follow(resumedAs)
  if (run.live && !problems.poll) return
  await attempt(async () => {
    const earlier = runId
    const later = namedRun(await host.callTool('workflow', { resume_from_run_id: earlier, wait: false }))
    follow(later)
    const text = `The user resumed ${earlier} as ${later}. Follow it with workflow_status.`
    // Not every host takes this, and the run goes on without it.
    host.request('ui/update-model-context', { content: [{ type: 'text', text }] }).catch(() => {})
  }, 'The run was not resumed: ')
}

// Following

let timer, polling = Promise.resolve(), closed = false

const namedRun = result => textOf(result).match(/^\w+ (wf_[0-9a-f]{12})\b/)?.[1]

function follow(id) {
  runId = id
  isConfirmed = true
  problems.launch = ''
  return refresh()
}

// One poll at a time, so that an older answer never replaces a newer one.
function refresh() {
  return polling = polling.then(async () => {
    clearTimeout(timer)
    if (closed || !(runId || launch)) return
    problems.poll = await poll().then(() => '', error => `The server gives no news: ${error.message}`)
    const goesOn = run ? run.live : runId || !isCancelled
    if (problems.poll || goesOn) timer = setTimeout(refresh, problems.poll ? RETRY_MS : POLL_MS)
    render()
  })
}

async function poll() {
  const asked = runId, page = cover
  const live = !asked ? { launch, age: performance.now() / 1000, cancelled: isCancelled }
    : run?.id === asked ? { since: run.cursor, log: page && logQuery(page), ...changesQuery() } : {}
  const args = { run_id: asked, agent: run?.id === asked ? page?.call : undefined, live: { view: VIEW, ...live } }
  const result = await host.callTool('workflow_status', JSON.parse(JSON.stringify(args)), POLL_PATIENCE_SECONDS)
  const data = result.structuredContent
  if (asked !== runId || (!asked && !launch)) return
  alike = data.alike ?? []
  if (!data.run || (!asked && isCancelled)) return
  if (data.run.id !== run?.id) forgetRun()
  for (const call of data.run.calls) calls.set(call.number, call)
  ;({ run, transcript, resumedAs } = data)
  runId = run.id
  if (data.log) page.log.push(...data.log)
  keepDiffs()
}

// Call numbers mean other calls in another run.
function forgetRun() {
  run = cover = undefined
  confirmingStop = false
  calls.clear()
  openChanges.clear()
  for (const id of ['failures', 'phases', 'change-rows']) drawEach($(id), [], null)
}

// A run that was only matched by its arguments may be another launch's, so it is let go.
function notLaunched(why) {
  if (isConfirmed) return
  runId = undefined
  forgetRun()
  problems.launch = why
  render()
  refresh()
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
    const id = !result.isError && namedRun(result)
    if (id) return isConfirmed || follow(id)
    // A call that the host gave up on may have started its run.
    if (run) isCancelled = true
    else launch = undefined
    notLaunched(textOf(result))
  },
  'ui/notifications/tool-cancelled'({ reason }) {
    isCancelled = true
    notLaunched(`This launch was denied or cancelled${reason ? ` (${reason})` : ''}.`)
  },
  'ui/notifications/host-context-changed': adopt,
  'ui/resource-teardown'() {
    closed = true
  },
})
document.body.onclick = followLink
$('search').oninput = () => (render(), run.changes && refresh())
render()
adopt(await host.connect())
