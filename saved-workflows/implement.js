export const meta = {
  name: 'implement',
  description: 'Build a feature from a spec, or work through a backlog: each part is tested, reviewed and landed on one branch, after the parts that it needs.',
  whenToUse: 'For a feature of several parts or a list of tasks. Launch it again on the same branch for a follow-up.',
  access: 'write',
  phases: [
    { title: 'Plan', detail: 'Parts, and what each needs' },
    { title: 'Build', detail: 'One change for each part' },
    { title: 'Compare', detail: 'The whole branch with the spec' },
  ],
  args: {
    type: 'object',
    required: ['check'],
    additionalProperties: false,
    properties: {
      spec: { type: 'string', pattern: '\\S', description: 'What to build, as text or the path of a file. Give this or tasks.' },
      tasks: { type: ['array', 'string'], minItems: 1, minLength: 1, description: 'A list of {id, task, after}, or the path of a JSON, CSV or Markdown file of them.' },
      check: { type: ['string', 'array'], pattern: '\\S', items: { type: 'string', pattern: '\\S' }, minItems: 1, description: 'The shell command that tests the project, such as "npm test", or a list of them.' },
      into: { type: 'string', minLength: 1, description: 'The branch for the result. What it holds is not done again. By default a new one under mcp-workflows/.' },
      approve: { type: 'boolean', description: 'Show the plan, and ask before any writer is paid.' },
      base: { type: 'string', minLength: 1, description: 'A git ref to start from, or "working-tree" to include uncommitted work. By default HEAD.' },
      setup: { type: 'string', pattern: '\\S', description: 'A command to run first in each worktree and before each check, such as a build.' },
    },
  },
}

const { check: command, tasks, into, approve, base, setup } = args
if (!args.spec === !tasks) throw new Error('Give either spec or tasks: they say what to build.')

const MOST_COMPARISONS = 3
const objectOf = properties => ({ type: 'object', required: Object.keys(properties), properties })
const text = description => ({ type: 'string', pattern: '\\S', description })
const PARTS = {
  type: 'array',
  items: objectOf({
    id: text('A short name, such as parse-dates.'),
    task: text('What to build and where, for an agent that sees no other part. Spell out the names that parts share.'),
    done: text('The test or the behaviour that shows it to be done.'),
    after: { type: 'array', items: { type: 'string' }, description: 'The ids of the parts that it needs.' },
  }),
}
const SIZING = 'Each part is one commit by one agent, with its tests, and must break nothing. Parts that do not need each other are built at once, so keep them off the same lines.'

const counted = (count, noun) => `${count} ${noun}${count === 1 ? '' : 's'}`
const bullets = lines => lines.map(line => `- ${line}`).join('\n')
const nameOf = id => String(id).replace(/[\s\p{C}]+/gu, ' ').slice(0, 100).trim()
const taskOf = part => (part.done ? `${part.task}\n\nIt is done when: ${part.done}` : part.task)
const shown = part => `${part.id}${part.after.length ? ` (after ${part.after.join(', ')})` : ''}: ${taskOf(part)}`
const isDone = part => ['landed', 'unchanged'].includes(part.status)
const failing = result => (result.ok ? 'passes' : `fails:\n${bullets(result.failures.slice(0, 30).map(({ id, cause }) => `${id}: ${cause}`))}`)
const notCovered = []
let isSpent = false
const unlessSpent = call => call.catch(error => {
  if (!(error instanceof WorkflowBudgetExceededError)) throw error
  isSpent = true
})

// Puts each part after the parts that it needs. It throws before anything is paid for.
function inOrder(parts) {
  const byId = Map.groupBy(parts, part => part.id), ordered = new Set()
  function visit(part, path) {
    if (byId.get(part.id).length > 1) throw new Error(`Two tasks have the id ${part.id}. Give each its own.`)
    if (path.includes(part.id)) throw new Error(`These wait for each other in a circle: ${[...path, part.id].join(', ')}.`)
    for (const id of ordered.has(part) ? [] : part.after) {
      if (byId.has(id)) visit(byId.get(id)[0], [...path, part.id])
      else if (!onBranch.has(id)) throw new Error(`${part.id} comes after ${id}, but no task has that id, here or on the branch.`)
    }
    ordered.add(part)
  }
  for (const part of parts) visit(part, [])
  return [...ordered]
}

function partsOf(rows) {
  const parts = rows.map((row, index) => {
    const { id, task, after, finished, ...details } = typeof row === 'string' ? { task: row } : row ?? {}
    if (typeof task !== 'string' || !task.trim()) throw new Error(`Task ${index + 1} has no text under "task". It has: ${Object.keys(row ?? {}).join(', ')}.`)
    const more = Object.entries(details).filter(([, value]) => value).map(([key, value]) => `${key}: ${typeof value === 'string' ? value : JSON.stringify(value)}`)
    const given = after ?? Object.entries(details).find(([key]) => /^(needs|deps|depend)/i.test(key))?.[1] ?? ''
    const needs = Array.isArray(given) ? given : String(given).split(/[,;]/)
    return { id: nameOf(id ?? '') || nameOf(task), task: [task, ...more].join('\n'), after: needs.map(nameOf).filter(Boolean), finished }
  })
  for (const part of parts.filter(part => part.finished === true)) onBranch.add(part.id)
  return inOrder(parts.filter(part => part.finished !== true))
}

// The whole plan with the planner's parts in it. A new part replaces an unfinished one with the same id.
async function planned(label, prompt, plan, schema = objectOf({ parts: PARTS })) {
  const options = { tier: 'deep', effort: 'high', label, access: 'read', schema }
  let answer = await unlessSpent(agent(`${background}${prompt}\n\n${SIZING}`, { ...options, worktree: target.name }))
  for (let tries = 2; answer; tries -= 1) {
    const taken = new Set(plan.filter(isDone).map(part => part.id)), renamed = new Map()
    const parts = (answer.met ? [] : answer.parts).map(part => {
      let id = nameOf(part.id)
      while (taken.has(id)) id += '+'
      taken.add(id)
      renamed.set(nameOf(part.id), id)
      return { ...part, id }
    })
    const known = new Set([...taken, ...plan.map(part => part.id)])
    const added = parts.map(part => {
      const after = part.after.map(id => renamed.get(nameOf(id)) ?? nameOf(id)).filter(id => known.has(id) && id !== part.id)
      // The user's own task stays as it is, so that a later launch knows it on the branch.
      const own = tasks && plan.find(old => old.id === part.id)
      return own ? { ...own, after: [...own.after, ...after], advice: taskOf(part) } : { ...part, after }
    })
    try {
      return { ...answer, plan: inOrder([...plan.filter(old => !added.some(part => part.id === old.id)), ...added]) }
    } catch (error) {
      answer = tries > 1 && await unlessSpent(agent(`${error.message} Answer again.`, { ...options, resume: label }))
    }
  }
  return null
}

async function build(plan) {
  const open = plan.filter(part => !part.status || part.status === 'blocked')
  const overview = `${background}Other agents build the other parts:\n${bullets(plan.slice(0, 100).map(part => `${part.id}: ${nameOf(part.task)}`))}`
  for (const part of open.filter(part => part.status)) await worktree(part.id, { discard: true })
  await Promise.all(open.map(async part => {
    const done = await unlessSpent(change(taskOf(part), {
      tier: 'standard', effort: 'medium', phase: 'Build', name: part.id, into, setup, gate: { check: command, baseline: !before.ok },
      after: part.after.filter(id => plan.some(other => other.id === id && !isDone(other))),
      context: `${overview}${part.advice ? `\n\nYour part failed once, and was planned again: ${part.advice}` : ''}\n\nYour part:`,
    }))
    const { status, commit, account, reason } = done ?? { status: 'unjudged', commit: null, account: null, reason: 'The budget was spent.' }
    Object.assign(part, { status, commit, account, reason })
  }))
}

// What fails is planned again once, and what waited for it then gets its turn.
async function buildOrPlanAgain(plan) {
  await build(plan)
  const failed = plan.filter(part => part.status === 'rejected' && !replanned.has(part.id))
  if (!failed.length || isSpent) return plan
  const again = await planned(`plan again ${replanned.size + 1}`, `These parts did not land. Find out why, and plan each again under its id, with any new parts that it needs first. Leave out one that cannot be done.
${bullets(failed.map(part => `${shown(part)}\nWhy not: ${part.reason.slice(0, 2000)}`))}

The other parts:\n${bullets(plan.filter(part => !failed.includes(part)).slice(0, 100).map(part => `${part.id} (${part.status}): ${nameOf(part.task)}`))}`, plan)
  const fresh = again?.plan.filter(part => !plan.includes(part)) ?? []
  for (const part of [...failed, ...fresh]) replanned.add(part.id)
  // These parts count as blocked, so that the failed work is discarded first.
  for (const part of fresh) part.status = plan.some(old => old.id === part.id) ? 'blocked' : undefined
  return fresh.length ? buildOrPlanAgain(again.plan) : plan
}

phase('Plan')
// One word is a path. Several words are a path only if there is such a file, as in "My spec.md" but not "Update README.md".
const spec = /^\S+$/.test(args.spec ?? '') ? await read(args.spec) : /^\w.{0,200}\.\w+$/.test(args.spec ?? '') ? await read(args.spec) ?? args.spec : args.spec
const rows = typeof tasks === 'string' ? await read(tasks, { rows: true }) : tasks
if (!spec?.trim() && !rows?.length) throw new Error(`${args.spec ?? tasks} is no file, or holds nothing to build.`)
const notes = typeof tasks === 'string' && /\.(md|markdown)$/i.test(tasks) ? await read(tasks) : ''
const background = spec ? `This is being built:\n<spec>\n${spec}\n</spec>\n\n` : notes ? `The backlog:\n<backlog>\n${notes.slice(0, 20_000)}\n</backlog>\n\n` : ''
const target = await worktree('the result', { into: into ?? true, base, setup })
const history = await git(['log', '--grep=Workflow-Change: ', '--format=%B', target.commit, '--'], { allowTruncated: true })
const onBranch = new Set([...history.stdout.matchAll(/^ *Workflow-Change: (.*)/gm)].map(found => found[1]))
const look = () => check(command, { worktree: target.name })
const before = await look(), replanned = new Set()

let plan = rows ? partsOf(rows) : (await planned('plan', `Read the project, and split what it still lacks of this into parts. Give none for what is there already.${
  target.commit === target.base ? '' : ` \`git log ${target.base}..\` shows what earlier runs have built.`}\nThe check \`${command}\` ${failing(before)}`, []))?.plan
if (!plan) throw new Error('The planner gave no usable plan, so nothing was built.')
const question = `Build ${counted(plan.length, 'part')}${into ? ` on ${into}` : ''}?\n\n${plan.map(shown).join('\n\n')}`
if (approve && plan.length && await ask(question, { choices: ['yes', 'no'], label: 'approve the plan' }) !== 'yes') notCovered.push('The plan was not approved, so nothing was built.')
else plan = await buildOrPlanAgain(plan)

for (let round = 1; spec && !notCovered.length; round += 1) {
  phase('Compare')
  const found = plan.every(isDone) && await planned(`compare ${round}`, `Your folder holds the branch, and \`git diff ${target.base}\` shows its work. Compare it with the spec, sentence by sentence, and see that the parts work together.
Give a part for each gap, and none for what the spec does not ask.\nThe check \`${command}\` ${failing(await look())}`,
  plan, objectOf({ parts: PARTS, met: { type: 'boolean', description: 'True if there is no gap.' } }))
  if (found?.met) break
  if (!found || found.plan.every(isDone)) notCovered.push(found ? 'The comparison with the spec found it not met, but named no gap.' : 'The branch was not compared with the spec.')
  else if (round === MOST_COMPARISONS) notCovered.push(...found.plan.filter(part => !isDone(part)).map(part => `A gap is left: ${part.task}`))
  else plan = await buildOrPlanAgain(found.plan)
}

const tip = await worktree(target.name), after = await look()
const branch = tip.commit === tip.base ? null : tip.branch
const parts = plan.map(({ id, task, after, status = 'planned', commit = null, account = null, reason = null }) => ({ id, task, after, status, commit, account, reason }))
notCovered.unshift(...parts.filter(part => part.reason && !isDone(part)).map(part => `${part.id} is ${part.status}. ${part.reason.slice(0, 500)}`))
if (!after.ok) notCovered.push(`The check ${failing(after).replaceAll('\n-', ' ')}`)
const summary = `${parts.filter(isDone).length} of ${counted(parts.length, 'part')} done${branch ? ` on ${branch}` : ', with nothing changed'}. ${
  after.ok ? 'The check passes.' : `The check has ${counted(after.failures.length, 'failure')}, and had ${before.failures.length} before.`}`
const section = (title, lines) => lines.length ? [`## ${title}`, bullets(lines.map(line => escapeMarkdown(line)))] : []
return {
  summary, complete: !notCovered.length, notCovered, branch, commit: branch && tip.commit, parts,
  report: [
    `# ${escapeMarkdown(`Implement: ${nameOf(args.spec ?? (typeof tasks === 'string' ? tasks : counted(tasks.length, 'task')))}`)}`,
    escapeMarkdown(summary),
    ...section('Not covered', notCovered),
    ...section('Parts', parts.map(part => `${part.id}, ${part.status}: ${(part.account ?? part.task).slice(0, 400)}`)),
  ].join('\n\n'),
}
