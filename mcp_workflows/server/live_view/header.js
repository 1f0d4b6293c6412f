// The top of the page: the run's state, its controls, how it ended, its figures and its questions.

let confirmingStop = false

// With no word from the server, the last state that it gave is no longer known to hold.
const isOutOfContact = () => run.live && Boolean(problems.poll)
const asKnown = call => call.isOpen && isOutOfContact() ? { ...call, look: 'unknown' } : call

function drawHeader() {
  const isCutOff = isOutOfContact()
  const canSteer = run.live && !isCutOff
  draw($('name'), run.name, name => name)
  draw($('status'), isCutOff ? 'no_contact' : run.status, badge)
  draw($('controls'), canSteer && run.status, controls)
  draw($('confirmation'), canSteer && confirmingStop, confirmation)
  draw($('ending'), (isCutOff || run.ending) && [isCutOff ? run.cutOff : run.ending, resumedAs], ending)
  draw($('notices'), run.notices, notes => notes.map(note => element('p', { className: 'notice' }, note)))
  drawFigures()
  drawEach($('questions'), run.questions, asked => `${run.id} ${asked.number}`, question)
}

function askToStop(isAsked) {
  confirmingStop = isAsked
  render()
  $(isAsked ? 'confirmation' : 'controls').querySelector('button:last-child')?.focus()
}

function controls(status) {
  const [label, action] = status === 'paused' ? ['Continue', 'continue'] : ['Pause', 'pause']
  return [actionButton(label, () => steer({ action })), button('Stop', () => askToStop(true))]
}

// It opens below the button that asks for it, so that no second click can land on it.
function confirmation() {
  return element('div', { className: 'ending failed' },
    element('p', {}, 'Running agents end at once. Finished work is kept, and you can resume.'),
    element('div', { className: 'buttons' },
      actionButton('Stop the run', () => steer({ action: 'stop' }), 'danger'),
      button('Keep going', () => askToStop(false))))
}

function ending([{ happened, kept, advice, command }, later]) {
  const next = later
    ? [element('p', {}, `It has been resumed as ${later}.`), button('Show that run', () => follow(later), 'primary')]
    : [element('p', {}, `${advice} `, element('code', { className: 'command' }, command)), actionButton('Resume', resume, 'primary')]
  return element('div', { className: 'ending' }, element('p', {}, element('b', {}, happened), ` ${kept}`), next)
}

function drawFigures() {
  const figures = [
    ...run.progress,
    ['Elapsed', run.elapsed, run.left && !isOutOfContact() && `${run.left} left`],
    ['Cost', run.cost, run.budget?.text ?? 'no budget', run.budget],
  ]
  draw($('figures'), figures, () => figures.map(([name, value, aside, budget]) =>
    element('div', {}, element('dt', {}, name), element('dd', {}, value, element('small', {}, aside),
      budget && element('meter', { value: budget.share, high: 0.8, optimum: 0, ariaLabel: 'Budget spent' })))))
}

function question({ number, text, choices, default: usual }) {
  const answer = answer => steer({ action: 'continue', agent: number, answer })
  const choose = choice => actionButton(choice, () => answer(choice), choice === usual ? 'primary' : '')
  return element('div', { className: 'question' }, element('pre', {}, text), choices.length
    ? element('div', { className: 'buttons' }, choices.map(choose))
    : textField('Your answer', 'Answer', usual, answer))
}

// Runs that may or may not be this launch's. The user decides whether to see one.
function drawAlike() {
  drawEach($('alike'), run ? [] : alike, other => other.id,
    ({ id }) => element('p', { className: 'aside' }, element('span'), button('Show that run', () => follow(id), 'link')),
    (line, { id, elapsed }) => {
      line.firstChild.textContent = `A launch with the same arguments has been running for ${elapsed}, as ${id}. `
    })
}
