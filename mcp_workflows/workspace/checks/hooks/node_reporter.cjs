// A reporter for `node --test` that logs each result, and prints what Node would have printed.
'use strict'
const fs = require('node:fs')
const path = require('node:path')
const { fileURLToPath } = require('node:url')
const { compose } = require('node:stream')
const { spec, tap } = require('node:test/reporters')
const { described, openLog } = require('./result_log.cjs')

// Node counts a file without tests as one that passed. That is right only for a plain script.
const isEmptySuite = file => fs.existsSync(file) && fs.readFileSync(file, 'utf8').includes('node:test')

async function* logged(events) {
  // The processes of the test files need the variable, and drop it themselves.
  const add = openLog('node', { keepVariable: process.execArgv.includes('--test') })
  const titles = new Map()
  const errors = new Map()
  for await (const event of events) {
    const { name, nesting, line, skip, todo, details, message } = event.data || {}
    const file = event.data && event.data.file && path.resolve(event.data.file.replace(/^file:.*/, url => fileURLToPath(url)))
    if (event.type === 'test:stderr') errors.set(file, ((errors.get(file) || '') + message).slice(-8000))
    if (event.type === 'test:start') titles.set(file, [...(titles.get(file) || []).slice(0, nesting), name])
    if (event.type === 'test:pass' || event.type === 'test:fail') {
      const { error, type } = details
      const isFile = !nesting && Boolean(file) && file.endsWith(name) && (line || 1) === 1 && /\.[cm]?[jt]sx?$/.test(name)
      const failed = event.type === 'test:fail' && !todo && error.failureType !== 'subtestsFailed'
      const entry = { file, line, titles: isFile ? [] : [...(titles.get(file) || []).slice(0, nesting), name] }
      if (failed) {
        const text = (isFile && errors.get(file)) || described(error.cause || error)
        add({ ...entry, event: isFile || type === 'suite' ? 'unloaded' : 'failed', error: text })
      } else if (skip !== undefined || todo !== undefined) add({ ...entry, event: 'skipped' })
      else if (type !== 'suite' && !(isFile && isEmptySuite(file))) add({ ...entry, event: 'passed' })
    }
    yield event
  }
  add({ event: 'end' })
}

module.exports = async function* (source) {
  const events = process.env.WORKFLOW_RESULT_LOGS ? logged(source) : source
  const isQuiet = process.execArgv.some(argument => argument.startsWith('--test-reporter'))
  for await (const text of parseInt(process.versions.node) < 23 ? tap(events) : compose(events, new spec())) {
    if (!isQuiet) yield text
  }
}
