export const meta = {
  name: 'migrate',
  description: 'Make one kind of change in many places, each tested and reviewed in its own worktree, and merge them into one tested branch.',
  whenToUse: 'For a migration, refactoring or clean-up that splits into files or items, where one command tells whether the project still works.',
  access: 'write',
  phases: [
    { title: 'Check', detail: 'The command, before any change' },
    { title: 'Change', detail: 'One agent and one worktree per item' },
    { title: 'Review', detail: 'A second agent reads each change' },
    { title: 'Merge', detail: 'The combination must pass too' },
  ],
  args: {
    type: 'object',
    required: ['task', 'check'],
    additionalProperties: false,
    properties: {
      task: { type: 'string', pattern: '\\S', description: 'What to do with each item.' },
      check: { type: 'string', pattern: '\\S', description: 'The shell command that must exit with 0 before and after, such as "npm test".' },
      into: { type: 'string', minLength: 1, description: 'The new branch for the result. By default one under mcp-workflows/.' },
      items: {
        type: 'array', items: { type: 'string', pattern: '\\S' }, minItems: 1,
        description: 'The pieces of work, such as files, modules or sentences. Give this or paths.',
      },
      paths: {
        type: 'array', items: { type: 'string', minLength: 1 }, minItems: 1,
        description: 'Folders or globs. Each tracked file in them is an item.',
      },
      maxItems: { type: 'integer', minimum: 1, description: 'The most items to take. By default 50, or all of items.' },
      rounds: { type: 'integer', minimum: 1, maximum: 10, description: 'The most tries for each item. By default 3.' },
      base: { type: 'string', minLength: 1, description: 'A git ref to start from, or "working-tree" to include uncommitted work. By default HEAD.' },
      setup: { type: 'string', pattern: '\\S', description: 'A command to run first in each worktree, such as a build.' },
    },
  },
}

// `check` and `setup` are the only texts that are meant to be commands. They run as given, within the run's access.
const { task, check, into, items: given, paths, maxItems = given?.length ?? 50, rounds = 3, base, setup } = args
if (!given === !paths) throw new Error('Give either items or paths: they say what each agent works on.')

const ODD_BRANCH = /[\s\x00-\x1f\x7f~^:?*[\\]|\.\.|@\{|\/\/|^[-/]|[./]$|\.lock(\/|$)|(^|\/)\.|^(HEAD|@)$/
const MODEL = { tier: 'standard', effort: 'medium' }
const RULES = `Other agents are doing the other items, so change only what yours needs, and do not reformat anything else.
Do not weaken, skip or delete a test or a check unless the task asks for that. Run the command yourself.
If the item needs no change, make none. End by saying what you changed and why.`
const REVIEW = {
  type: 'object',
  required: ['reason', 'sound'],
  properties: {
    reason: { type: 'string', description: 'What you saw, with file and line.' },
    sound: { type: 'boolean', description: 'True if the task is done for this item and the check is met honestly.' },
  },
}

const WHY = {
  check: 'its change fails the check',
  review: 'its change did not pass review',
  agent: 'its agent did not finish',
  unsaved: 'its change is in a submodule or an ignored file, which the branch cannot hold',
  conflict: 'its change conflicts with another',
  gate: 'its change fails the check together with the others',
  error: 'it could not be worked on',
  limit: 'it is beyond maxItems',
}

const counted = (count, noun) => `${count} ${noun}${count === 1 ? '' : 's'}`
const endOf = text => text.trim().slice(-3000)
const reasonFor = ({ cause, output }) => `Left out, as ${WHY[cause]}.${cause === 'review' ? ` ${output.slice(0, 300)}` : ''}`

async function findItems() {
  if (given) return [...new Set(given)]
  if (base) await worktree('base', { base, setup })
  const listing = await git(['ls-files', '-z', '--error-unmatch', '--', ...paths], base ? { worktree: 'base' } : {})
  const unknown = paths.filter(path => !/^:|[*?[]/.test(path) && listing.stderr.includes(`'${path}'`))
  if (unknown.length) throw new Error(`Git tracks no file in ${unknown.join(', ')}.`)
  if (listing.code > 1) throw new Error(`The files could not be listed. ${endOf(listing.stderr)}`)
  if (/^\[… [\d,]+ bytes cut\b/m.test(listing.stdout)) throw new Error('There are too many files to list. Narrow paths.')
  const files = [...new Set(listing.stdout.split('\0').filter(Boolean))]
  if (!files.length) throw new Error(`Git tracks no file in ${paths.join(', ')}.`)
  return files
}

async function clashes(branch) {
  const listing = await git(['for-each-ref', '--format=%(refname:lstrip=2)', `refs/heads/${branch.split('/')[0]}`])
  return listing.stdout.split('\n').some(name => `${name}/`.startsWith(`${branch}/`) || branch.startsWith(`${name}/`))
}

// Named after the item and not its place in the list, so that a resume with more items reuses the rest.
const taken = new Set(['base'])
function nameFor(item) {
  const words = item.toLowerCase().replace(/[^a-z0-9]+/g, '-').slice(0, 40).replace(/^-|-$/g, '') || 'item'
  let name = words
  for (let number = 2; taken.has(name); number += 1) name = `${words}-${number}`
  taken.add(name)
  return name
}

function review({ item, name }, tree) {
  const change = tree.changedFiles.length
    ? `Read its change with \`git diff ${tree.base}\`, and the code around it.`
    : 'It changed nothing. Read the code to see whether that is right.'
  return agent(
    `Review the work of another agent. Its task: ${task}
Its item: ${item}
This command passes with its work: ${check}

${change}${tree.note ? ` ${tree.note} That will be lost, so work that the task needs must not be there.` : ''} Decide whether the task is really done for this item, with nothing unrelated changed, and without a
weakened or skipped test, a hard-coded answer or a swallowed error. Other items are not its job. Change nothing.`,
    { ...MODEL, label: `review:${name}`, phase: 'Review', worktree: name, access: 'read', schema: REVIEW },
  )
}

// The note names ignored files and submodules. Those that are not the item are mostly what the check built.
const isOffBranch = (item, { note = '' }) =>
  note.split(/: |, |\.(?: |$)| and [\d,]+ more/).some(name => name && `${item}/`.startsWith(`${name}/`))

// Gives { account, changed } for work that may be merged, or { cause, output }.
async function change(work, start) {
  const { item, name } = work
  const goal = `${task}\n\nYour item: ${item}\n\nWhen you finish, this command is run, and it must still exit with 0:\n${check}`
  await worktree(name, { base: start, setup })
  let objection = null
  for (let round = 1; round <= rounds; round += 1) {
    // A later round repeats the task, as an agent that failed before its first answer left no conversation.
    const opening = round === 1 ? ''
      : objection ? `A reviewer objects to your work. Weigh this, and mend what is wrong:\n<review>\n${objection}\n</review>\n\nThe task is still: `
      : 'The work is not done. Work out what was missed and mend that.\n\nThe task is still: '
    const options = { ...MODEL, label: name, phase: 'Change', gate: check }
    const account = await agent(`${opening}${goal}\n\n${RULES}`, round === 1 ? { ...options, worktree: name } : { ...options, resume: name })
    objection = null
    if (account === null) continue
    const tree = await worktree(name)
    if (isOffBranch(item, tree)) return { cause: 'unsaved', output: tree.note }
    const verdict = await review(work, tree)
    if (!verdict) return { cause: 'review', output: 'The reviewer failed, so the change is unreviewed.' }
    if (verdict.sound) return { account, changed: tree.changedFiles }
    objection = verdict.reason || 'No reason was given.'
  }
  if (objection) return { cause: 'review', output: objection }
  const after = await shell(check, { worktree: name, label: `check:${name}`, phase: 'Change' })
  return after.code === 0
    ? { cause: 'agent', output: 'Its agent did not finish.' }
    : { cause: 'check', output: endOf(`${after.stdout}\n${after.stderr}`) }
}

phase('Check')
const found = await findItems()
const works = found.slice(0, maxItems).map(item => ({ item, name: nameFor(item) }))
const beyond = found.slice(maxItems).map(item => ({ item, cause: 'limit', output: 'Raise maxItems.', branch: null }))
// An empty merge refuses a name that cannot be had, before anything is spent. A branch of an earlier try is fine.
if (into && (ODD_BRANCH.test(into) || await clashes(into))) await merge([], { into })
const origin = await worktree('base', { base, setup })
const before = await shell(check, { worktree: 'base', label: 'check:base' })
if (before.code !== 0) {
  throw new Error(`The check exits with ${before.code} before any change, so it cannot judge one. Nothing was spent. Mend it, or pass setup if it needs a build, or base: "working-tree" if it needs uncommitted work.\n${endOf(`${before.stdout}\n${before.stderr}`)}`)
}

phase('Change')
// All start from the commit that was checked, though the user may commit meanwhile.
const outcomes = await parallel(works.map(work => async () => {
  const outcome = await change(work, origin.base)
  // Rejected work is not offered for merging, and a resume does not pay for its last round again.
  const tree = await worktree(work.name, outcome.cause ? { reject: reasonFor(outcome) } : {})
  return { ...outcome, branch: tree.changedFiles.length ? tree.branch : null }
}))
const results = works.map((work, index) => ({
  ...work,
  ...(outcomes[index] ?? { cause: 'error', output: "See the run's errors.", branch: null }),
}))

phase('Merge')
const ready = results.filter(result => !result.cause)
const landing = ready.length ? await merge(ready.map(result => result.name), { into, gate: check, resolve: MODEL }) : null
for (const { name, cause, output } of landing?.rejected ?? []) {
  Object.assign(results.find(result => result.name === name), { cause, output: endOf(output) })
}

const done = results.filter(result => !result.cause)
const merged = done.filter(result => result.changed.length)
const unchanged = done.filter(result => !result.changed.length).map(result => result.item)
const leftOut = [
  ...results.filter(result => result.cause).map(({ item, cause, output, branch }) => ({ item, cause, output, branch })),
  ...beyond,
]
const notCovered = leftOut.map(({ item, cause }) => `${item}: ${WHY[cause]}.`)

const branch = merged.length ? landing.branch : null
const summary = [
  branch ? `${merged.length} of ${counted(found.length, 'item')} changed on ${branch}, which passes the check.` : 'Nothing was merged.',
  unchanged.length && `${unchanged.length} needed no change.`,
  leftOut.length && `${leftOut.length} left out.`,
].filter(Boolean).join(' ')
const section = (title, lines) => lines.length ? [`## ${title}`, lines.map(line => `- ${line}`).join('\n')] : []
return {
  summary,
  complete: !leftOut.length,
  notCovered,
  branch,
  commit: branch && landing.commit,
  merged: merged.map(result => result.item),
  unchanged,
  leftOut,
  report: [
    `# ${escapeMarkdown(task)}`,
    escapeMarkdown(summary),
    ...section('Changed', merged.map(({ item, account }) => `${escapeMarkdown(item)}: ${escapeMarkdown(String(account).slice(0, 400))}`)),
    ...section('Needed no change', unchanged.map(item => escapeMarkdown(item))),
    ...section('Left out', notCovered.map(line => escapeMarkdown(line))),
  ].join('\n\n'),
}
