// Builds and updates elements. Strings become text nodes; only what the server has rendered is HTML.

const $ = id => document.getElementById(id)
const count = n => n.toLocaleString('en')

function element(name, properties, ...children) {
  const made = Object.assign(document.createElement(name), properties)
  made.append(...children.flat().filter(Boolean))
  return made
}

const rendered = html => element('template', { innerHTML: html }).content
const badge = (look, text = look) => element('span', { className: `status ${look}` }, text.replaceAll('_', ' '))
const button = (label, onclick, className = '') => element('button', { type: 'button', onclick, className }, label)

// A button that changes the run. It acts once, however often it is clicked meanwhile. The second half of a
// double click is ignored too, as another button may have taken this one's place.
function actionButton(label, act, className) {
  let isActing = false
  return button(label, async event => {
    if (isActing || event.detail > 1) return
    isActing = true
    try { await act() } finally { isActing = false }
  }, className)
}

// `send` says whether the text was taken. A host's sandbox may forbid forms.
function textField(label, action, value, send) {
  const input = element('input', { value, placeholder: label, ariaLabel: label })
  const submit = actionButton(action, async () => {
    input.readOnly = true
    if (await send(input.value)) input.value = ''
    input.readOnly = false
  }, 'primary')
  input.onkeydown = event => void (event.key === 'Enter' && !event.isComposing && !event.repeat && submit.click())
  return element('div', { className: 'buttons' }, input, submit)
}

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

const unfolded = new Map()

function fold(key, isOpen, summary, ...body) {
  const head = element('summary', { onclick: () => unfolded.set(key, !details.open) }, summary)
  const details = element('details', { open: unfolded.get(key) ?? isOpen }, head, ...body)
  return details
}
