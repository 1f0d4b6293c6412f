// What the hooks in Node share.
'use strict'
const fs = require('fs')
const path = require('path')

const folder = process.env.WORKFLOW_RESULT_LOGS
const { appendFileSync } = fs
const { stringify } = JSON

exports.newFile = (tool, ending) => path.join(folder, `${tool}-${process.pid}-${process.hrtime.bigint()}${ending}`)

exports.openLog = (tool, { keepVariable } = {}) => {
  const file = exports.newFile(tool, '.jsonl')
  appendFileSync(file, '')
  // Only the outermost runner logs: a test may start another.
  if (!keepVariable) delete process.env.WORKFLOW_RESULT_LOGS
  return entry => appendFileSync(file, stringify(entry) + '\n')
}

exports.described = error => {
  const { name, message, stack } = Object(error)
  const text = typeof stack === 'string' && stack.includes(message) ? stack : `${name || 'Error'}: ${message || error}\n${stack || ''}`
  return text.length > 8000 ? `${text.slice(0, 4000)}\n${text.slice(-4000)}` : text
}
