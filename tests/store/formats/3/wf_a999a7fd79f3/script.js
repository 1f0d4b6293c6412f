return [
  await agent('read', { label: 'r' }),
  await agent('refuse', { fork: 'r', schema: { type: 'string' } }),
  await ask('Ship?', { default: 'yes' }),
]
