// The pages that are read: one call's transcript, and the whole log.

const LOG_LINES = 2000

// Each call's message field, which keeps what was typed when the call ends or its page is left.
const composers = new Map()

const backButton = () => button('← Back', goBack, 'link')
const isAtEnd = box => box.scrollHeight - box.scrollTop - box.clientHeight < 40

function drawTranscript() {
  const { number, title, look, about, facts, time, cut, passages, isOpen, isRunningAgent } = asKnown(transcript)
  draw($('call-head'), [run.id, number, look], () => [backButton(), element('h2', {}, `#${number} ${title} `, badge(look))])
  draw($('call-about'), [about, facts, time, cut].filter(Boolean).join('; '), text => text)
  const box = $('passages')
  const follows = isOpen && isAtEnd(box)
  drawEach(box, [...passages.entries()], ([index]) => `${run.id} ${number} ${index}`,
    () => element('div', {}, element('h4'), element('pre')),
    (node, [, part]) => {
      node.className = part.kind
      draw(node.firstChild, part.heading, text => text)
      draw(node.lastChild, part.text, text => text)
    })
  if (follows) box.scrollTop = box.scrollHeight
  drawComposer()
  draw($('call-controls'), isOpen && [number, isRunningAgent], () => element('div', { className: 'buttons' },
    isRunningAgent && actionButton('Start again', () => steer({ action: 'retry', agent: number })),
    actionButton('Skip this call', () => steer({ action: 'skip', agent: number }))))
}

function drawComposer() {
  const { number, takesMessages } = transcript
  const key = `${run.id} ${number}`
  if (takesMessages && !composers.has(key)) {
    const send = text => text.trim() && steer({ action: 'message', agent: number, message: text })
    const late = element('p', { className: 'notice' }, 'The agent has ended, so this was not sent.')
    composers.set(key, element('div', {}, textField('A message for this agent', 'Send', '', send), late))
  }
  const composer = composers.get(key)
  draw($('composer'), composer && key, () => composer)
  if (!composer) return
  const input = composer.querySelector('input')
  composer.hidden = !takesMessages && !input.value
  composer.querySelector('button').disabled = !takesMessages
  // While the field is read-only, its text is on its way.
  composer.lastChild.hidden = takesMessages || input.readOnly
}

// The line from which the open log wants more, if it does.
const logQuery = ({ log, wanted = LOG_LINES }) => log && log.length < wanted ? log.length : undefined

function drawLog(page) {
  const box = $('log-lines')
  const follows = run.live && box.drawn && isAtEnd(box)
  draw($('log-head'), true, () => [backButton(), element('h2', {}, 'Log')])
  draw(box, [run.id, page.log.length], () => page.log.join('\n'))
  if (follows) box.scrollTop = box.scrollHeight
  const more = () => (page.wanted = page.log.length + LOG_LINES, refresh())
  draw($('log-foot'), [page.log.length, run.logLines], ([shown, all]) => [
    element('p', { className: 'aside' }, `${count(shown)} of ${count(all)} lines`),
    shown < all && button('Show more lines', more, 'link'),
  ])
}
