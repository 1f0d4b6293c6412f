phase('Fix'); log('Fixing')
await parallel([() => null.x])
const gate = 'test -f b.txt'
await agent('fix', { label: 'fix', isolation: 'worktree', gate, colour: 1 }) ?? await agent('again', { resume: 'fix', gate })
return await merge(['fix'], { into: 'fixed' })
