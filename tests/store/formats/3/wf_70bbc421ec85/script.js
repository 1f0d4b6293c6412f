phase('Fix'); log('Fixing')
await parallel([() => null.x])
const gate = 'test -f b.txt'
await agent('fix', { label: 'fix', isolation: 'worktree', gate, colour: 1 }) ?? await agent('again', { resume: 'fix', gate })
const merged = await merge(['fix'], { into: 'fixed' })
await change('add c', { name: 'c', into: 'fixed', gate, review: false })
await worktree('spare'); await worktree('spare', { discard: true })
await agent('note', { gate: 'true' })
return merged
