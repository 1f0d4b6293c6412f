// Runs each request on standard input in the peer's runtime, with its own journal and agents that answer at once.
import { join } from 'node:path'
import { createInterface } from 'node:readline'

const [runtime, folder] = process.argv.slice(2)
const { runWorkflow } = await import(join(runtime, 'runtime.js'))
const { appendJournal } = await import(join(runtime, 'journal.js'))

let runs = 0
for await (const line of createInterface({ input: process.stdin })) {
  const journal = join(folder, `${runs++}.jsonl`)
  let firstCall
  const host = {
    async spawnAgent({ index }) {
      firstCall ??= performance.now()
      return { ok: true, text: `[mock answer ${index}: no model ran]` }
    },
    abortAgent() {},
  }
  const began = performance.now()
  const { status, error, agentCount } = await runWorkflow({
    ...JSON.parse(line), host, journal: { append: entry => appendJournal(journal, entry) },
  })
  const seconds = (performance.now() - began) / 1000
  console.log(JSON.stringify({ status, error, calls: agentCount, seconds, first_call: (firstCall - began) / 1000 }))
}
