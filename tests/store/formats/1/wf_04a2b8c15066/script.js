return await agent('guess', args)
