phase('Fix'); log('Fixing')
await parallel([() => null.x])
return await agent('fix', { isolation: 'worktree', gate: 'true', colour: 1 })
